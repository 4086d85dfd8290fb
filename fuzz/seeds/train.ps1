<# Memory #>
$size = 128
$env:PYTORCH_CUDA_ALLOC_CONF = "max_split_size_mb:$size" + ',expandable_segments:True'
if ($jax) { [Environment]::SetEnvironmentVariable('XLA_PYTHON_CLIENT_MEM_FRACTION', '0.8') }
Set-Item Env:TF_FORCE_GPU_ALLOW_GROWTH @'
true
'@
python `
    a.py
