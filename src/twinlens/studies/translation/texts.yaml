title: DecoderLens on translation
# Matches the ids of the paper's models. A claim can name fewer.
models: nllb-200-distilled-600M$
tables: [metrics]

claims:
  D7:
    claim: Translation quality jumps mid-encoder, except into low-resource languages
    published: Figure 5
  D8:
    claim: Repetition falls mid-encoder, and outputs reorder less than references
    published: Figure 5

figures:
  quality: >-
    Each direction's scores by layer, with 95% bands. ΔREP above zero means more repetition than the
    reference; ΔTED below zero means less reordering.
  levels: The same scores, averaged over the directions of each resource level (the paper's Figure 5).
  example_layers: Short sentences as each layer translates them (Table 4).
