# Each entry builds fuzz_NAME.c against the product's own code.
fuzzers = {
  'request': declare_dependency(dependencies: server, link_args: '-Wl,--wrap=call_start'),
  'frame': server,
  'tree': wire,
  'policy': declare_dependency(
    dependencies: policy,
    compile_args: '-DDEFAULT_PROFILE_FILE="@0@"'.format(meson.project_source_root() / 'policy/offline.json'),
  ),
  'proxy': declare_dependency(
    sources: egress_protocol_sources,
    dependencies: [egress_dependencies, cc.find_library('resolv')],
    link_args: '-Wl,--wrap=read',
  ),
  'model': agent,
  'editor': declare_dependency(sources: editor_sources, dependencies: [wire, libcrypto]),
  'image': declare_dependency(
    sources: [manifest_sources, files('../../daemon/guest/path.c')],
    include_directories: client_include,
    dependencies: [base, libarchive],
  ),
  'diff': base,
}

common = static_library('fuzz', 'fuzz.c', dependencies: base)
targets = []
foreach name, dependencies : fuzzers
  targets += executable(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    dependencies: dependencies,
    link_with: common,
    link_args: '-fsanitize=fuzzer',
  )
endforeach
alias_target('fuzzers', targets)
