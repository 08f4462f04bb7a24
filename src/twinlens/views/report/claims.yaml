# The papers' claims. `models` matches the ids of the paper's models, where fewer than its study's.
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
D4:
  claim: In logic, the top layer is accurate and layers 0 to 2 are no better than chance
  published: 93%, with chance at 29%
D5:
  claim: In logic, the last two layers prune, and the last sometimes overthinks
  published: About 20% pruned, by 1.3 variables; 2.6% overthought
D6:
  claim: In logic, a middle layer solves conjunctions and answers XOR locally
  published: At layer 3, 87% local in one part and 53% in both
D7:
  claim: Translation quality jumps mid-encoder, except into low-resource languages
  published: Figure 5
D8:
  claim: Repetition falls mid-encoder, and outputs reorder less than references
  published: Figure 5
D9:
  claim: Transcription emerges in earlier layers than translation
  published: Figures 6, 9 and 10
D10:
  claim: Early Whisper layers give empty output or single words
  published: Figures 7 and 11 to 15
  models: whisper-(small|medium)$
