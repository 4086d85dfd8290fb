shared: &shared
  PYTORCH_CUDA_ALLOC_CONF: "max_split_size_mb:\x31\u00328"
a:
  environment: {<<: *shared, XLA_PYTHON_CLIENT_MEM_FRACTION: 0.8}
  run: |
    TF_GPU_ALLOCATOR=cuda_malloc_async python a.py ${{ matrix.x }}
b:
  env:
    - XLA_PYTHON_CLIENT_PREALLOCATE=false
    - name: TF_FORCE_GPU_ALLOW_GROWTH
      value: >-
        true
