"""The Caffe target."""

from kcc.backends.caffe.emitter import CaffeEmitter
from kcc.backends.caffe.ops import TABLE
from kcc.backends.caffe.writer import Folder
from kcc.backends.common.fixed_sizes import require_fixed_sizes
from kcc.backends.common.training.options import training_options
from kcc.backends.settings import Settings
from kcc.backends.target import Program, Target
from kcc.compiler.ir.graph import Graph
from kcc.passes.decompose.convolution import pad_into_conv


class Caffe(Target):
    table = TABLE
    channels_first = True
    ports_follow_layout = True
    supports_training = True
    supports_state = True
    unrolls_evenly = True
    early_passes = (require_fixed_sizes,)
    fusions = (pad_into_conv,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.options = training_options(settings)

    def emit(self, graph: Graph) -> Program:
        e = CaffeEmitter(graph, self).run()
        if not self.settings.train:
            return Folder(e, {}, {}).program()
        from kcc.backends.caffe.training import add_training

        return Folder(e, *add_training(e, self.options)).program()
