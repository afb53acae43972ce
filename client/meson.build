client_include = include_directories('.')

subdir('lib')
subdir('mcp')
subdir('ctl')
subdir('agent')
subdir('image')
