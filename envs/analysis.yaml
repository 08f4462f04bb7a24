# Datasets, scoring, figures and the report. No torch.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - fsspec=2026.9.0
  - huggingface_hub=1.32.0
  - jinja2=3.1.6
  - jiwer=4.0.0
  - langcodes=3.5.1
  - language-data=1.4.0
  - matplotlib-base=3.11.2
  - numpy=2.5.4
  - pandas=3.0.6
  - pip=26.2.1
  - pooch=1.9.0
  - pyarrow=25.0.0
  - pysoundfile=0.14.0
  - pyyaml=6.0.3
  - regex=2026.9.29
  - sacrebleu=2.6.0
  - scikit-learn=1.9.1
  - scipy=1.18.1
  - seaborn-base=0.13.2
  - pip:
      - opencc==1.4.2
      - openpyxl==3.1.5
      - simplemma==2.0.0
