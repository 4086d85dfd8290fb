# escape=\
ARG SIZE=128
FROM python AS base
ENV PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:${SIZE}" \
    XLA_PYTHON_CLIENT_MEM_FRACTION=0.8
ENV TF_FORCE_GPU_ALLOW_GROWTH true
RUN <<END
XLA_PYTHON_CLIENT_PREALLOCATE=false python a.py
END
CMD ["sh", "-c", "TF_GPU_ALLOCATOR=cuda_malloc_async python a.py"]
