title: DecoderLens on propositional logic
tables: [noise]

claims:
  D4:
    claim: In logic, the top layer is accurate and layers 0 to 2 are no better than chance
    published: 93%, with chance at 29%
  D5:
    claim: In logic, the last two layers prune, and the last sometimes overthinks
    published: About 20% pruned, by 1.3 variables; 2.6% overthought
  D6:
    claim: In logic, a middle layer solves conjunctions and answers XOR locally
    published: At layer 3, 87% local in one part and 53% in both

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
