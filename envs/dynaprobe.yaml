# For --software-deployment-method conda. Jobs take dynaprobe itself from the installation that runs the workflow.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - chronos-forecasting==3.0.0
      - granite-tsfm==0.3.12
      - huggingface-hub==2.9.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - netcdf4==1.7.6
      - numpy==2.4.6
      - pandas==3.1.2
      - pooch==1.9.0
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - safetensors==0.8.0
      - scikit-learn==1.7.2
      - scipy==1.17.1
      - snakemake==9.27.2
      - statsmodels==0.15.0
      - timesfm==3.0.2
      - torch==2.11.0
      - tqdm==4.70.2
      - transformers==5.27.1
      - xarray==2026.9.0
