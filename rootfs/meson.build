install_data('build.recipe', 'default.recipe', 'minimal.recipe', 'node.recipe', install_dir: data_dir / 'rootfs')
install_data('build-image', 'finish-image', install_dir: helper_dir, install_mode: 'rwxr-xr-x')
