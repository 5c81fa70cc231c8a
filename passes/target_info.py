"""What the passes need to know of a target."""

from collections.abc import Sequence

from kcc.compiler.ir.graph import Graph, Node
from kcc.passes.driver import Rule


class TargetInfo:
    """A statement of what a runtime takes, and of the rewrites that get a graph there."""

    name: str = ""

    channels_first: bool | None = None
    """The layout that `assign-layout` gives spatial ops; None leaves them as they are."""

    ports_follow_layout: bool = False
    """Whether a port may be transposed from Keras's layout, to save a Transpose beside it."""

    supports_f16: bool = False

    keeps_small_constants_exact: bool = True
    """False if float16 must be for every real constant or for none."""

    absorbing: Sequence[Rule] = ()
    """Tried first, on any node that reads an illegal one: a Conv taking in a Pad, say."""

    rewrites: Sequence[Rule] = ()
    """Tried in order on each illegal node, and on whatever illegal nodes they make."""

    cleanups: Sequence[Rule] = ()
    """Tried on any node of the legal graph from -O1 up; kept only if what they make is legal."""

    for_more_ports: str = ""
    """Which target to try if `why_not_ports` gives a reason."""

    def why_not_ports(self, graph: Graph) -> str | None:
        """What keeps the runtime from taking these inputs and outputs, such as their count."""
        return None

    def why_illegal(self, node: Node) -> str | None:
        """What keeps the runtime from taking this node, such as "it has no dilated convolution".

        `legalize` runs before `assign-layout` too, so accept a spatial op in either layout. It is
        never asked about a Load that nothing reads, nor about an Opaque.
        """
        raise NotImplementedError

    def takes(self, node: Node) -> bool:
        return self.why_illegal(node) is None

    def prepare(self, graph: Graph) -> None:
        """Changes to the whole graph that the target needs before it is first legalized."""

    @property
    def prepare_changes_results(self) -> bool:
        """Whether the user asked `prepare` for other results than Keras's, such as logits."""
        return False
