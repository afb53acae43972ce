image = declare_dependency(link_with: static_library('image', files('store.c'), dependencies: base), dependencies: base)

image_copy = declare_dependency(
  sources: files('attributes.c', 'changes.c', 'compare.c', 'confine.c', 'copy.c', 'patch.c'),
  dependencies: [base, libcap, libseccomp],
)

libarchive = dependency('libarchive')
image_pack = declare_dependency(sources: files('confine.c', 'pack.c'), dependencies: [base, libarchive, libcap, libseccomp])

executable(
  'sbx-unpack',
  files('confine.c', 'unpack.c', 'unpack_confine.c', 'unpack_main.c'),
  dependencies: [wire, libarchive, libcap, libseccomp],
  install: true,
  install_dir: helper_dir,
)
