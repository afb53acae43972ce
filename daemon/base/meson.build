# What needs only libc, and so may be linked into the static sbx-init.
base_libc_sources = files('buffer.c', 'clip.c', 'error.c', 'fdpass.c', 'fs.c', 'io.c', 'mask.c', 'pump.c', 'utf8.c')

base = declare_dependency(
  link_with: static_library(
    'base',
    base_libc_sources,
    files('base64.c', 'install.c', 'line_diff.c', 'log.c', 'schema.c', 'sha256.c'),
    files('json.c', 'json_print.c', 'json_scan.c'),
    include_directories: daemon_include,
    dependencies: [cjson, libcrypto],
  ),
  include_directories: daemon_include,
  dependencies: cjson,
)
