wire_libc_sources = files('frame.c', 'tree_pack.c', 'tree_unpack.c')

wire = declare_dependency(
  link_with: static_library('wire', wire_libc_sources, 'channel.c', 'job.c', dependencies: base),
  dependencies: base,
)
