# What reads a sandbox's bytes, and never connects by itself.
egress_protocol_sources = files('dns.c', 'gateway.c', 'http.c', 'message.c', 'proxy.c', 'socks.c', 'stream.c')
egress_dependencies = [
  wire,
  policy,
  libcrypto,
  libseccomp,
  cc.find_library('http_parser', has_headers: 'http_parser.h'),
  dependency('libssl'),
  dependency('threads'),
]

executable(
  'sbx-egress',
  egress_protocol_sources,
  files('ask.c', 'confine.c', 'dial.c', 'main.c', 'tenant.c', 'upstream.c'),
  dependencies: egress_dependencies,
  install: true,
  install_dir: helper_dir,
)

install_data('sbx-mirrors', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
install_subdir('inside', install_dir: data_dir / 'network', strip_directory: true)
