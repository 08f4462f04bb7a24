title: DecoderLens on speech
# Matches the ids of the paper's models. A claim can name fewer.
models: whisper-(base|small|medium)$
tables: [emergence]

claims:
  D9:
    claim: Transcription emerges in earlier layers than translation
    published: Figures 6, 9 and 10
  D10:
    claim: Early Whisper layers give empty output or single words
    published: Figures 7 and 11 to 15
    models: whisper-(small|medium)$

figures:
  errors: >-
    Error rate by layer, over all clips (the paper's Figures 6, 9 and 10). Loops push it far above 1,
    so the right panel caps each clip's at 1. English is left out of translation.
  types: Each bar splits a layer's outputs by type (Figures 7 and 11 to 15).
  languages: The capped error rate for each language, with 95% bands.
  example_layers: One clip as each layer transcribes and translates it (Table 5).
