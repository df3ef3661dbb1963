"""The size limits and thresholds of the engines, each with its reason. *Work* is a number of weight updates."""

# ---- Blocks of the corpus
MAX_BLOCK_SIZE = 4096  # tokens: its ids and looked-up rows stay in a core's cache
MIN_BLOCK_SIZE = 64  # tokens: in a smaller block, the margins would dominate
BLOCK_WORK = 2**25  # a few milliseconds, so that a costly model is still balanced across threads
MIN_BLOCK_COUNT = 256  # per epoch: a block has one learning rate, so it must be a small fraction of the schedule
# Tokens. Softmax blocks are trained sequentially, so their size only sets the interval between progress reports.
MAX_SOFTMAX_BLOCK_SIZE, MIN_SOFTMAX_BLOCK_SIZE = 1024, 16
SOFTMAX_BLOCK_WORK = 2**30  # about a tenth of a second

# ---- Examples in flight: the array engine's batches, and a GPU's warps
# They are counted by their context words, since rows overshoot when a burst of one word fills many windows at once.
MAX_CONTEXT_IN_FLIGHT = 24_576  # word2vec's 4,096 examples, which saturate an H100
TOKENS_PER_CONTEXT_IN_FLIGHT = 512  # in a shorter text, concurrent examples are too close: GCIDE diverges at 128
MIN_CONTEXT_SIZE = 6  # the minimum counted per example, to account for its output rows

# ---- The array engine
STEP_WORK, MAX_STEP_BATCHES = 2**28, 128  # a step is a fraction of a second, by work or by NumPy's call overhead
ARRAY_ROUNDS_PER_STEP = 8  # each round generates its examples separately, which costs about as much as two batches
SEQUENTIAL_BATCH_SIZE = 16  # examples per call of `Softmax.score_sequentially`, whose corrections are quadratic
BLAS_THREADS_WORK = 2**24  # in a smaller batch, the overhead of BLAS threads exceeds their speedup
HELD_OUT_FLOATS = {"cpu": 2**20, "cuda": 2**24}  # per batch: fits in a CPU cache, or amortises 85 launches
MIN_HELD_OUT_BATCH_SIZE = 64  # examples: fewer would not amortise a pass over a softmax's whole table

# ---- CPU threads
TOKENS_PER_THREAD = 50_000  # minimum: a smaller corpus does not benefit from more threads
TASK_WORK, MAX_TASK_UNIT = 2**26, 8  # a thread's unit: some milliseconds of work, and at most 8 blocks
MIN_UNITS = 8  # per epoch and thread
STEP_UNITS = 32  # per thread: amortises the wait for the slowest thread
MAX_STEP_UNITS = 256  # over all threads, unless each would get under MIN_STEP_UNITS: keeps steps short on few cores
MIN_STEP_UNITS = 4
MAX_TASK_SIZE = 32  # blocks read at once: 0.5 MB of ids
PRIVATE_FREQUENCY = 2.5e-4  # minimum updates per example, per thread, of a private row: rarer ones become too stale
PENDING_UPDATES = 128  # of a row, over all threads, that may wait for a merge: 512 cost 5 points of SimLex on GCIDE
MIN_OWN_UPDATES = 8  # by one thread between its merges of a row, each of which costs about three updates
MIN_MERGES = 512  # of a private row in a run, by each thread: with fewer, a short run converges slowly
MAX_LOCKSTEP_THREADS = 4  # and blocks in a round: with more, rows become too stale
LOCKSTEP_TOKENS_PER_ROW = 8  # minimum per step, since every row is merged at its end

# ---- A GPU
MIN_GPU_WORK = 2e10  # about the work that a laptop CPU completes during GPU initialisation
ESTIMATED_VOCABULARY_SIZE, ESTIMATED_LINE_LENGTH = 50_000, 1001  # words: used before the corpus is read
MIN_GPU_BATCH_WORK = 2**22  # work in a batch: a smaller one takes less time on a CPU than its launches would
LAUNCH_TOKENS, LAUNCH_WORK = 2**23, 2**34  # a launch is tens of milliseconds: far more than its overhead
LAUNCH_BYTES_PER_TOKEN = 24  # ids, kept tokens, their columns and windows
LAUNCH_MEMORY_FRACTION = 1 / 2  # of the free memory: the driver also allocates the threads' local memory
MIN_LAUNCHES = 32  # per run: a launch's blocks are trained concurrently, so it must be a small fraction of the schedule
GPU_ROUNDS_PER_STEP = 4  # a quarter of a launch still saturates the GPU
MAX_CORPUS_MEMORY_FRACTION = 1 / 4  # of the free memory: a larger corpus is streamed

# ---- MPI ranks
MIN_RANK_ROUNDS = 512  # per run, times the ranks: with fewer, the most updated rows are merged too rarely
PENDING_RANK_UPDATES = 512  # divided by the ranks, if more than PENDING_UPDATES: two or three ranks tolerate more
MERGE_FLOATS = {"cpu": 2**18, "cuda": 2**23}  # per chunk: fits in a core's cache, or amortises a copy from a GPU
