manifest_sources = files('manifest.c', 'settings.c')

executable(
  'sbx-read-image',
  manifest_sources,
  files('main.c', 'source.c'),
  dependencies: [libsbx, image_confine, libarchive],
  install: true,
  install_dir: helper_dir,
)
