# Jobs that run a model, on NVIDIA GPUs. PyTorch's own wheel brings CUDA.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - huggingface_hub=1.32.0
  - langcodes=3.5.1
  - language-data=1.4.0
  - numpy=2.5.4
  - pandas=3.0.6
  - pip=26.2.1
  - protobuf=7.35.1
  - pyarrow=25.0.0
  - pysoundfile=0.14.0
  - pyyaml=6.0.3
  - regex=2026.9.29
  - rich=15.0.0
  - sacrebleu=2.6.0
  - safetensors=0.8.0
  - scipy=1.18.1
  - sentencepiece=0.2.1
  - tokenizers=0.23.3
  - transformers=5.17.0
  - pip:
      - accelerate==1.13.0
      - opencc==1.4.2
      - peft==0.22.0
      - torch==2.13.0
