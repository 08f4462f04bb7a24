# The run behind results/reference. `make reference` repeats it.
preset: laptop
run: reference-run
threads: 1
memory_gb: 4

models:
  smollm3-3b: {dtype: bfloat16} # as its checkpoint is, and twice as fast with AVX-512 BF16
  smollm2-1.7b: {dtype: bfloat16}
  whisper-medium: {max_items: 2}

ffn:
  models: [smollm3-3b, smollm2-1.7b]
  translation: [es, zh]
  cloze: [es]
  items: 200
  keys: raw
  direction: raw
  stage_rule: paper
  max_new_tokens: 8
  tuning_items: 50
  compared_items: 50
  effect_stride: 9
  shards: 1

capitals:
  max_new_tokens: 16
  shards: 2

logic:
  templates: download
  formulas: 2400000
  size_decay: 0.9
  evaluation: 5000
  training: {learning_rate: 0.003, warmup_steps: 200, cpu_bfloat16: true}

translation:
  models: [flan-t5-large]
  directions: [en-fr] # German has no parser, so it would add nothing to ΔTED
  sentences: 150
  max_new_tokens: 72
  comet: false

speech:
  models: [whisper-base, whisper-medium]
  clips: 12 # which leaves 84 of the mirror's to fit the tuned lens on
  max_new_tokens: 48
