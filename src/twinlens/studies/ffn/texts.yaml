title: FFN Lens on word translation and cloze
# Matches the ids of the paper's models. A claim can name fewer.
models: (Llama-3.1-8B|Qwen2.5-14B|gemma-3-12b-pt)$
tables: [overall, uncertainty]

claims:
  F1:
    claim: FFNs supply most of the predicted token's logit
    published: 90.77% (Llama-3.1-8B)
  F2:
    claim: Latent Translation comes first, then Semantic Mapping, then Self Emphasis, and Other does not dominate
    published: Figures 3, 6 and 7
  F3:
    claim: Cloze shows the same order
    published: Figure 3
  F4:
    claim: Subspaces are alike within the later stages, and differ across boundaries
    published: Figures 4 and 5
  F5:
    claim: Ablating Semantic Mapping hurts most; Self Emphasis flips answers with little rise in perplexity
    published: Flips of 32.14, 62.00 and 37.36% and perplexity rises of 5.1k, 10.7k and 147.2, by stage
  F6:
    claim: The hybrid beats entropy at spotting wrong answers
    published: AUROC .7325 against .7279 (ru), .8186 against .8028 (zh), .7621 against .7480 (hi), on Gemma-3-12B
  F7:
    claim: The result is insensitive to k
    published: Footnote 1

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
