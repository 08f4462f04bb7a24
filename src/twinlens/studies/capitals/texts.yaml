title: DecoderLens on capitals
# Matches the ids of the paper's models. A claim can name fewer.
models: flan-t5-(large|xl|xxl)$
tables: [splits]

claims:
  D1:
    claim: With capitalised prompts an inner layer beats the top; in lower case the top is best
    published: Figure 2
  D2:
    claim: Lower-case names split into several tokens more often
    published: 188 against 87 of 193
  D3:
    claim: Flan-T5-large repeats the question over a long run of layers
    published: Figure 2
    models: flan-t5-large$

figures:
  responses: >-
    Each bar splits the countries by the type of response decoded from that layer (the paper's
    Figure 2). Layer 0 is the embedding, and the last is the model's own answer.
  accuracy: The share of right answers by layer, with 95% bands.
  example_types: One real output of each type (Table 1).
  example_layers: One question's output at every layer, tinted by type.
