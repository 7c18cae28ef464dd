"""The stated limits on what users bring. The manual lists them, by these comments."""

GIB = 1 << 30

MODEL_BYTES = (
    2 * GIB - 1
)  # A frozen graph, an `.onnx` file, or a converted ONNX model with its data; as any protocol buffer
UNPACKED_BYTES = 8 * GIB  # An ONNX source with its data, an archive unpacked, or the folder of a model or sample
ARCHIVE_MEMBERS = 10_000  # Members of an archive
GRAPHS_BYTES = 4 * GIB  # The graphs of one stream, for a target that needs one at each size
GRAPH_NODES = 1_000_000  # Nodes, after functions are inlined
KERAS_CONFIG_BYTES = 64 << 20  # A Keras configuration
TABLE_ENTRIES = 1 << 24  # Entries of a lookup table
VOCABULARY_BYTES = 256 << 20  # A lookup table as text
TENSOR_ELEMENTS = 1 << 28  # Elements of a tensor
TENSOR_RANK = 32  # Axes of a tensor
TENSOR_TEXT_BYTES = GIB  # A tensor as text
IMAGE_PIXELS = 80_000_000  # Pixels of a picture
LABELS_TEXT_BYTES = 16 << 20  # Labels as text
OP_OUTPUTS = 10_000  # Outputs of an op case
PARCEL_BYTES = 1024 * GIB  # A batch between two workers, with its data sets and their budgets
RANDOM_GRAPH_OPS = 30  # Ops of a random graph
SAMPLES = 10_000  # Samples or steps of a case
SUITE_BYTES = 64 << 20  # A suite
SUITE_CASES = 100_000  # Cases of a suite, after sweeps and grids
SUITE_NESTING = 32  # Levels of a suite
SUITE_NODES = 5_000_000  # Values of a suite, after aliases
UPLOAD_BYTES = 4 * GIB  # An upload
