#!/bin/bash
#SBATCH --export=ALL,TF_FORCE_GPU_ALLOW_GROWTH=true
SIZE=${SIZE:-128}
export PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:$SIZE,"'expandable_segments:True'
case $1 in jax) export XLA_PYTHON_CLIENT_MEM_FRACTION=.8 ;; esac
docker run -e XLA_PYTHON_CLIENT_PREALLOCATE=false image \
    bash -c 'env TF_GPU_ALLOCATOR=cuda_malloc_async python a.py'
cat <<END >.env
PYTORCH_MPS_LOW_WATERMARK_RATIO=$(echo 0.5)
END
