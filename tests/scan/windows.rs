use crate::assert_cases;

#[test]
fn batch_files() {
    assert_cases(
        "run.bat",
        &[
            ("@SET xla_python_client_preallocate=‸no", "misread"),
            ("set CONF=‸\"GOOD\"", "syntax"),
            ("set \"PREALLOC=false\" && python a.py", ""),
            ("set PREALLOC=‸false && python a.py", "misread"),
            (
                "set CONF=GOOD,^\npinned_use_cuda_host_register:‸true",
                "invalid-value",
            ),
            ("set ‸CONF = GOOD", "never-arrives"),
            ("export ‸CONF=GOOD", "never-arrives"),
            (
                ":: set CONF=BAD\nrem a & set CONF=BAD\necho set CONF=BAD",
                "",
            ),
            ("set CONF=max_split_size_mb:%1\nset /p PREALLOC=Which?", ""),
            (
                "set CONF=GOOD\nset CONF=%CONF%,pinned_use_cuda_host_register:True",
                "",
            ),
            ("if not defined PREALLOC set PREALLOC=‸no", "misread"),
            (
                "if \"%1\"==\"a\" (\n set CONF=GOOD\n) else if %1 == b (set CONF=max_split_size_mb:64) else (\n set PREALLOC=‸no\n)",
                "misread",
            ),
            (
                "goto %1\n:a\nset CONF=GOOD\ngoto go\n:b\nset CONF=max_split_size_mb:64\n:go\npython a.py",
                "",
            ),
            (
                "set CONF=GOOD\nset CONF=\nset GENERIC=max_split_size_mb:64",
                "",
            ),
            ("setx PREALLOC \"‸no\" /M", "misread"),
        ],
    );
}

#[test]
fn powershell() {
    assert_cases(
        "run.ps1",
        &[
            ("${Env:PREALLOC} = `\n  “‸no”", "misread"),
            (
                "<#\n$env:CONF = 'BAD'\n#>\n# $env:CONF = 'BAD'\n$a = @'\n$env:CONF = 'BAD'\n'@",
                "",
            ),
            (
                "$env:CONF = \"max_split_size_mb:$($a.b)\"\n$env:PREALLOC = Get-It",
                "",
            ),
            ("$p = '‸no'; $env:PREALLOC = \"$p\"", "misread"),
            (
                "$env:CONF = 'GOOD'\n$env:CONF += ',pinned_use_cuda_host_register:‸true'",
                "invalid-value",
            ),
            (
                "if ($a)\n{\n $env:LOW = 0.5\n}\nelse {\n $env:HIGH = ‸0.7\n}",
                "conflict",
            ),
            (
                "$env:‸CONF = 'GOOD'\nWrite-Host hi\n$env:CONF = 'expandable_segments:True'",
                "replaced-value",
            ),
            ("set ‸CONF=GOOD", "never-arrives"),
            (
                "[Environment]::SetEnvironmentVariable('PREALLOC', '‸no', 'User')",
                "misread",
            ),
            ("Set-Item -Path Env:PREALLOC -Value '‸no'", "misread"),
            (
                "$env:CONF = 'GOOD'\nRemove-Item Env:\\CONF\n$env:GENERIC = 'max_split_size_mb:64'",
                "",
            ),
        ],
    );
}
