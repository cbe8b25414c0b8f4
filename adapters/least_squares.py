from typing import Any


def accepts(last_step: Any) -> bool:
    return False
