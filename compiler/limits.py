"""Bounds on what a file may ask of kcc. Each is far above what real models need."""

MAX_NODES = 1_000_000
"""Nodes in a graph, after inlining and unrolling."""

MAX_UNROLLED_STEPS = 20_000
"""Steps of one recurrent layer that kcc will write out one by one."""

MAX_SYNTHETIC_ELEMENTS = 1 << 26
"""Elements of one constant that kcc makes up, such as a linear op written as a matrix."""

MAX_CONFIG_BYTES = 64 << 20
"""Bytes of an architecture, or of any other text or index in a model."""

MAX_YAML_BYTES = 8 << 20
"""Bytes of an architecture in YAML, which is far slower to parse than JSON."""

MAX_NESTING = 200
"""Levels of lists and dicts in an architecture, or of groups in a file of weights."""

MAX_EXPANSION = 100
"""How many times its own size a compressed file may unpack to, once past `FREE_EXPANSION_BYTES`."""

FREE_EXPANSION_BYTES = 256 << 20
"""What any file may unpack to, however small it is."""

MAX_DOWNLOAD_BYTES = 64 << 30
"""Bytes of one remote file."""

MAX_INITIAL_ELEMENTS = 1 << 28
"""Elements of one weight that is drawn from an initializer."""

MAX_SIZE = (1 << 31) - 1
"""Of one axis of a tensor, and of all the elements of one weight."""

MAX_RANK = 64
"""Axes of one tensor in the text of a graph, which is NumPy's limit too."""

MAX_MODEL_DEPTH = 40
"""Models and wrappers inside each other."""

MAX_RESULTS = 10_000
"""Tensors that one call returns."""

MAX_GRAPH_BYTES = 512 << 20
"""Bytes of a SavedModel's functions, with the constants in them."""

MAX_CALL_DEPTH = 100
"""Functions of a SavedModel that call each other."""
