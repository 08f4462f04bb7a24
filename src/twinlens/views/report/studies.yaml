# Each study's title, claims, the ids of the paper's models, and how to read each figure.
ffn:
  title: FFN Lens on word translation and cloze
  claims: [F1, F2, F3, F4, F5, F6, F7]
  models: (Llama-3.1-8B|Qwen2.5-14B|gemma-3-12b-pt)$
  figures:
    contributions: >-
      The mean number of logits that each layer's attention and FFN add to the predicted token, with
      95% bands (the paper's Figure 2). A line far from zero marks a layer that decides the answer.
    stages: >-
      The darker a cell, the more of the correct items are in that stage at that layer, on a square-root
      scale from none to all. The number on the right is the mean count of layers (Figures 3, 6 and 7). The first column
      is the lens. Shuffled words give the chance rate; the plain logit lens and random keys show
      what the critical units add.
    similarity: >-
      The mean similarity of two layers' critical key subspaces (Figure 4). Bright blocks are runs
      of layers that read the same directions. The diagonal is always 1, and is left blank.
    adjacent: >-
      The solid line is each layer's similarity to the next, and the dashed line is the floor that
      random units give, both on the right axis. Behind them are the stages (Figure 5); white space
      is layers whose FFN did not raise the logit.
    ablation: >-
      The harm done by zeroing a stage's units, with 95% intervals (Table 2). Random units are the
      control, and matched layers ablates equally many layers of each stage.
    uncertainty: >-
      AUROC for spotting wrong answers, with 95% intervals (Table 3). The dashed line is chance.
    sensitivity: >-
      The share of correct items with at least one layer in a stage, as one setting at a time moves
      away from the lens's own. Dots that line up mean that the setting does not matter.
    example_tokens: >-
      The top tokens at the most helpful layer of each stage, for three words picked because they
      show the most stages (Table 1). A dot stands for a space.
capitals:
  title: DecoderLens on capitals
  claims: [D1, D2, D3]
  models: flan-t5-(large|xl|xxl)$
  figures:
    responses: >-
      Each bar splits the countries by the type of response decoded from that layer (the paper's
      Figure 2). Layer 0 is the embedding, and the last is the model's own answer.
    accuracy: The share of right answers by layer, with 95% bands.
    example_types: One real output of each type (Table 1).
    example_layers: One question's output at every layer, tinted by type.
logic:
  title: DecoderLens on propositional logic
  claims: [D4, D5, D6]
  figures:
    outcomes: >-
      Each bar splits a layer's assignments by outcome (the paper's Figure 3). The lowest two kinds
      are right. The dashed line is the accuracy of a random well-formed output.
    groups: >-
      Accuracy by kind of formula, with 95% bands (Figure 4). T1 is conjunctions, T2 local XOR, T3
      non-local XOR and T4 non-local CNF. A later rise means that more layers are needed.
    locality: >-
      On formulas whose variables each have one sign, a local answer sets negated variables to 0 and
      the others to 1 (Figure 8). Right answers count as correct, whether local or not.
    changes: How often a layer drops variables from the output below it, and how often it spoils a right one.
    training: The loss, and each layer's accuracy at each checkpoint. Brighter is more accurate.
    example_layers: Three formulas whose outputs change most from layer to layer (Table 3).
translation:
  title: DecoderLens on translation
  claims: [D7, D8]
  models: nllb-200-distilled-600M$
  figures:
    quality: >-
      Each direction's scores by layer, with 95% bands. ΔREP above zero means more repetition than the
      reference; ΔTED below zero means less reordering.
    levels: The same scores, averaged over the directions of each resource level (the paper's Figure 5).
    example_layers: Short sentences as each layer translates them (Table 4).
speech:
  title: DecoderLens on speech
  claims: [D9, D10]
  models: whisper-(base|small|medium)$
  figures:
    errors: >-
      Error rate by layer, over all clips (the paper's Figures 6, 9 and 10). Loops push it far above 1,
      so the right panel caps each clip's at 1. English is left out of translation.
    types: Each bar splits a layer's outputs by type (Figures 7 and 11 to 15).
    languages: The capped error rate for each language, with 95% bands.
    example_layers: One clip as each layer transcribes and translates it (Table 5).
