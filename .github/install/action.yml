name: install
description: Install torchlib with the oldest supported or the newest torch and ONNX Runtime
inputs:
  versions:
    description: oldest or newest
    required: true
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - shell: bash
      env:
        TORCH: ${{ inputs.versions == 'oldest' && 'torch==2.13.0' || 'torch' }}
        RUNTIME: ${{ inputs.versions == 'oldest' && 'onnxruntime==1.32.0' || 'onnxruntime' }}
      run: pip install --upgrade "$TORCH" "$RUNTIME" ".[testing]"
