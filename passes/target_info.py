"""What the passes need to know of a target."""

from collections.abc import Sequence

from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.driver import Rule


class TargetInfo:
    """A statement of what a runtime takes, and of the rules that get a graph there."""

    name: str = ""

    channels_first: bool | None = None
    """The layout that `assign-layout` gives spatial ops; None leaves them as they are."""

    ports_follow_layout: bool = False
    """Whether a port may be transposed from Keras's layout, to save a Transpose beside it."""

    keeps_structure: bool = False
    """Whether its output is a model to go on working with. No -O level then optimises, and the
    passes that every compile needs leave alone what `--train` would keep."""

    supports_f16: bool = False

    supports_int8: bool = False
    """Whether it takes `--quantize`. If so, it gives `has_int8_kernel`."""

    keeps_small_constants_exact: bool = True
    """False if float16 must be for every real constant or for none."""

    rewrites: Sequence[Rule] = ()
    """Tried in order on each illegal node. The first that fires is kept, wherever it leads."""

    folds: Sequence[Rule] = ()
    """Tried first, on any node that reads an illegal one: a Conv taking in a Pad, say."""

    fusions: Sequence[Rule] = ()
    """Tried on any node of the legal graph from -O1 up, and kept if the result is legal."""

    absorbing: Sequence[Rule] = ()
    """The earlier name of `folds`."""

    cleanups: Sequence[Rule] = ()
    """The earlier name of `fusions`."""

    for_more_ports: str = ""
    """Which target to try if `why_not_ports` gives a reason."""

    @property
    def decompositions(self) -> Sequence[Rule]:
        """Tried in order after `rewrites`. One is kept only if it leads to legal ops."""
        return ()

    def why_not_ports(self, graph: Graph) -> str | None:
        """What keeps the runtime from taking these inputs and outputs, such as their count."""
        return None

    def why_illegal(self, node: Node) -> str | None:
        """What keeps the runtime from taking this node, such as "it has no dilated convolution".

        `legalize` runs before `assign-layout` too, so accept a spatial op in either layout. It is
        never asked about a Load that nothing reads, nor about an Opaque.
        """
        raise NotImplementedError

    def has_int8_kernel(self, node: Node) -> bool:
        """Whether the runtime can run this legal node on int8 operands."""
        return False

    def takes(self, node: Node) -> bool:
        return self.why_illegal(node) is None
