image = declare_dependency(link_with: static_library('image', files('chain.c', 'store.c'), dependencies: base), dependencies: base)

image_confine = declare_dependency(sources: files('confine.c'), dependencies: [base, libcap, libseccomp])

image_copy = declare_dependency(
  sources: files('attributes.c', 'changes.c', 'compare.c', 'confine.c', 'copy.c', 'patch.c'),
  dependencies: [base, libcap, libseccomp],
)

libarchive = dependency('libarchive')
image_pack = declare_dependency(sources: files('confine.c', 'pack.c'), dependencies: [base, libarchive, libcap, libseccomp])

image_unpack = declare_dependency(
  sources: files('confine.c', 'unpack.c', 'unpack_changes.c', 'unpack_confine.c', 'unpack_input.c'),
  dependencies: [image, libarchive, libcap, libseccomp],
)
