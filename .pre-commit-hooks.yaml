- id: tirc-fmt
  name: tirc fmt
  description: Rewrite TensorIR files in canonical form.
  entry: tirc fmt
  args: [--in-place]
  language: python
  files: \.tir$
- id: tirc-check
  name: tirc check
  description: Check the names, types, bounds and loop kinds of TensorIR files.
  entry: tirc check
  language: python
  files: \.tir$
