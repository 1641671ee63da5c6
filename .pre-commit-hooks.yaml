- id: nncli-validate
  name: nncli validate
  description: Check the keys, names, selectors and shapes of nncli recipes.
  language: python
  entry: nncli validate
  args: [--no-data]
  files: (^|/)recipes/[^/]+\.ya?ml$
