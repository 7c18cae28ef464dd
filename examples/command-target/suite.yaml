name: toy
targets: [toy]
cases:
  - {sweep: Relu, cases: 1}
  - name: halves
    op: Round
    input_shapes: {x: [16]}
    data: {x: {choice: [-1.5, -0.5, 0.5, 1.5, 2.5]}}
