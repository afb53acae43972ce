executable(
  'sbx-read-image',
  files('main.c', 'manifest.c', 'settings.c', 'source.c'),
  dependencies: [libsbx, image_confine, libarchive],
  install: true,
  install_dir: helper_dir,
)
