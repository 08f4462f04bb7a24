"""The names of the study's readings and ablation conditions."""

# Other readings are named like `keys=up` and `min_votes=2`.
LENS = "FFN Lens"
LOGIT_LENS = "logit lens"
RANDOM_KEYS = "random keys"
SHUFFLED = "shuffled words"
BLIND = "without the target language"
HALF_K = "half k"
DOUBLE_K = "double k"

BASELINES = (SHUFFLED, LOGIT_LENS, RANDOM_KEYS)

# In the comparison of readings. `LENS` is the span reading.
SPAN = "span"
ERASURE = "erasure"
WEIGHTED = "weighted"
COMPARED = (SPAN, ERASURE, WEIGHTED, LOGIT_LENS)
SHOWN = {WEIGHTED: WEIGHTED, ERASURE: ERASURE, LENS: SPAN}  # of every item, by the library's names
NO_CONTROL = "the reading itself"
OTHER_ITEM = "shuffled"
PUSH_LOST = "push lost"
PUSH_CARRIED = "push carried"
EFFECT = "effect on the answer"

CRITICAL = "critical units"
RANDOM_UNITS = "random units"  # also a control for a reading
MATCHED = "matched layers"

SOURCE_WORD = "source word"
ANOTHER_WORD = "another word"
