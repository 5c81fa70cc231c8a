"""Batch normalization folding."""

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.decompose.arithmetic import batchnorm_as_affine
from kcc.passes.manager import Context, Pass
from kcc.passes.transforms.fold_scale import fold_backward, fold_into_conv, fold_into_linear


@Pass.of("fuse-batchnorm", enters_bodies=True)
def fuse_batchnorm(graph: Graph, context: Context) -> None:
    """Folds statistics to a scale and a shift, then into a neighbouring Conv or Linear if exact."""
    forward = [rule.when(_follows_affine) for rule in (fold_into_linear, fold_into_conv)]
    context.rewrite(graph, [batchnorm_as_affine, fold_backward.when(_is_affine), *forward])


def _is_affine(node: Node) -> bool:
    return isinstance(node.op, ops.ChannelAffine)


def _follows_affine(node: Node) -> bool:
    return _is_affine(node.operands[0].node)
