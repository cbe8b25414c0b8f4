"""Which rows lie far from the training rows of the fitted models among some nodes."""

from collections.abc import Iterator, Mapping

from symprop.arrays import Array
from symprop.fitted.learned import LearnedNode
from symprop.fitted.model import models_in
from symprop.nodes.base import Node
from symprop.nodes.binding import Binding


def novel_rows(nodes: Mapping[str, Node], binding: Binding) -> Iterator[tuple[str, Array]]:
    """Yield each model's name with its flags. A model whose parameters are learned comes twice."""
    for model in models_in(nodes.values()):
        binding.require(model.outputs[:1])
        with binding.reading_for(model.outputs[0]):
            flags = model.novel(binding)
        yield model.mean.name, flags
    for name, node in nodes.items():
        if isinstance(node, LearnedNode) and not node.output:
            with binding.reading_for(name):
                flags = node.support.novel_at(node.feature_terms(binding))
            yield node.source.subjects[0], flags
