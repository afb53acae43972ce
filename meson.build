project(
  'sbx',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DSBX_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wno-unused-parameter',
    '-Wno-missing-field-initializers',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-fstack-clash-protection',
    '-fstack-protector-strong',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', '-Wl,--gc-sections', language: 'c')

# The programs find these two folders relative to their own file (daemon/base/install.c), so a prefix can be moved.
data_dir = 'share/sbx'
helper_dir = 'libexec/sbx'

cjson = dependency('libcjson')
libcrypto = dependency('libcrypto')

subdir('daemon')
subdir('client')
subdir('policy')
subdir('rootfs')
subdir('tests/unit')
subdir('tools')
if get_option('fuzzers')
  subdir('tests/fuzz')
endif
