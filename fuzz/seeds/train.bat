@echo off
setlocal EnableDelayedExpansion
set SIZE=128
if "%1"=="jax" (set XLA_PYTHON_CLIENT_MEM_FRACTION=0.8) else (
    set "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:!SIZE!"
)
set TF_FORCE_GPU_ALLOW_GROWTH=true&& python ^
    a.py %SIZE%
