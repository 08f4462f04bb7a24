title: Your own tasks
short: Tasks
asks: >-
  At which layer can a model do your task? An encoder-decoder answers each item from every encoder layer in turn, and
  each answer is scored against your reference. In a decoder-only model, the logit lens and the FFN Lens follow the
  reference's first token.
terms:
  Layer: In an encoder, layer 0 is the embedding. In a decoder-only model it is the first block. The last gives the model's own answer.
  Scores: >-
    "Exact match" and "contains" are the share of outputs that equal the reference, or hold it. chrF and BLEU are overlap with it
    in characters and in words, from 0 to 100. WER and CER are edits for each of its words or characters, so lower is better.
  First token: The share of items whose reference starts with the token that the logit lens finds likeliest at that layer.
  Logit lens: What a decoder-only model would predict if it stopped after a layer.
  Raw and tuned: >-
    The raw lens gives a layer's states to the decoder as they are. The tuned lens first maps them linearly towards the top
    layer's, with a map fitted on other items. Its layer 0 has seen no context, and shows what the map alone can do.

figures:
  scores: >-
    Each model's score on each task, by layer, with 95% bands. For WER and CER lower is better. Layer 0 of an encoder is its
    embedding, and the last layer gives the model's own answer. Dashed lines, if any, are the tuned lens, which maps each layer towards the top one first.
  groups: The score by layer within each group of a task's items, with 95% bands. Only the ten largest groups are drawn.
  differences: >-
    Each model's score less that of the task's first model, on the same items, with paired 95% bands. Where depths
    differ, a layer is compared with the one that is as far up the other model.
  signals: >-
    Graded measures, which move before the output does, with 95% bands. For an encoder-decoder, the log-probability that the
    decoder gives the whole reference. For a decoder-only model, the logit lens's probability of its first token, and how
    many logits each FFN adds to that token, above the vocabulary's mean.

tables:
  scores: Each model's score on each task, by layer.
  groups: The same within each group of items.
  differences: Each model's score less that of the task's first model, on the items that both have.
  signals: The reference's log-probability, or its first token's probability and the FFN's contribution to it.
names:
  dataset: task
  n: items
