cmocka = dependency('cmocka', required: false, disabler: true)

# Each entry builds test_NAME.c against what it tests.
unit_tests = {
  'libsbx': libsbx,
  'agent': agent,
  'base': [wire, libcrypto],
  'server': server,
  'filter': [policy, dependency('libseccomp')],
  'hosts': policy,
  'tree': wire,
  'units': ctl_units,
}

foreach name, dependencies : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, dependencies], build_by_default: false))
endforeach
