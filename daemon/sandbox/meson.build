sandbox = declare_dependency(
  link_with: static_library(
    'sandbox',
    files(
      'build.c',
      'cgroup.c',
      'cgroup_root.c',
      'disk.c',
      'enter.c',
      'ids.c',
      'mount.c',
      'namespaces.c',
      'network.c',
      'overlay.c',
      'privileges.c',
      'site.c',
      'spawn.c',
      'spec.c',
      'stack.c',
      'storage.c',
      'teardown.c',
      'upper.c',
    ),
    dependencies: [wire, libcap],
  ),
  dependencies: wire,
)

executable('sbx-helper', 'helper_main.c', dependencies: sandbox, install: true, install_dir: helper_dir)

executable(
  'sbx-nat',
  files('nat_link.c', 'nat_main.c', 'nat_rules.c'),
  dependencies: [wire, policy, dependency('libnl-route-3.0'), dependency('libnftables')],
  install: true,
  install_dir: helper_dir,
)
executable('sbx-copy', 'copier_main.c', dependencies: [sandbox, image_copy], install: true, install_dir: helper_dir)
executable('sbx-pack', 'packer_main.c', dependencies: [sandbox, image_pack], install: true, install_dir: helper_dir)
executable('sbx-unpack', 'unpacker_main.c', dependencies: [sandbox, image_unpack], install: true, install_dir: helper_dir)
