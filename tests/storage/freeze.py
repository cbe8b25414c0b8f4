"""Add the fixtures that the current version lacks: python -m tests.storage.freeze

It never rewrites one, since a fixture stands for the files that users have.
"""

import json
from pathlib import Path

from symprop.storage.archive import VERSION
from tests.storage.models import KINDS, numbers, quietly

if __name__ == "__main__":
    folder = Path(__file__).parent / f"version_{VERSION}"
    folder.mkdir(exist_ok=True)
    for kind, build in KINDS.items():
        if not (path := folder / f"{kind}.symprop").exists():
            model = quietly(build)
            model.save(path)
            # From the model itself, so they do not rest on loading.
            lines = [f" {json.dumps(k)}: {json.dumps(v)}" for k, v in numbers(model).items()]
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
