format: 2
compiler: {tkc: 0.1.4, ptxas: 12.9.86}
source: {file: repeat.tk, sha256: d53a55c2ab4f2e45e8f52512e3074cf9b635efec5559f971512c1bef93421a97}
binaries:
- target: sm_80
  arch: sm_80
  images:
  - {kind: ptx, file: repeat.sm_80.ptx, sha256: c99ad4de0d7d31eb1fec24b87b561f372496d20075655d9b951b3a5e5e8e9d78}
kernels: {}
ops:
  repeat:
    doc: x[row] + times * amount, or x[row] + 0.5 if times is 0.
    params:
    - name: x
      kind: tensor
      type: f32
      extents: [rows, n]
      written: false
    - {name: row, kind: scalar, type: i32}
    - {name: times, kind: scalar, type: i32}
    - {name: amount, kind: scalar, type: f32}
    dimensions: {rows: i32, n: i32}
    may_overlap: true
    entries:
    - symbol: repeat_0
      target: sm_80
      constants: {}
      when: []
      steps:
      - kind: require
        condition: row >= 0 and row < rows
        place: repeat.tk:9
        message: the index `row` is out of range
        values: {the index: row, the extent: rows}
      - {kind: alias, name: t2, base: x}
      - {kind: let, name: n3, value: 'row * x.strides[0]'}
      - kind: for
        name: i0
        start: 0
        stop: times - 1
        step: 1
        body:
        - kind: allocate
          name: t4
          bytes: n * 4
          keep: [t2]
        - kind: call
          callee: shift@sm_80.0
          place: repeat.tk:12
          args:
            x:
              kind: view
              base: t2
              type: f32
              offset: n3
              shape: [n]
              strides: [1]
            out:
              kind: view
              base: t4
              type: f32
              offset: 0
              shape: [n]
              strides: [1]
            amount: {kind: passed, name: amount}
        - {kind: alias, name: h5, base: t4}
        - {kind: let, name: h6, value: 0}
        - {kind: alias, name: t2, base: h5}
        - {kind: let, name: n3, value: h6}
      - {kind: alias, name: t7, base: result}
      - kind: if
        condition: times > 0
        then:
        - kind: call
          callee: shift@sm_80.0
          place: repeat.tk:16
          args:
            x:
              kind: view
              base: t2
              type: f32
              offset: n3
              shape: [n]
              strides: [1]
            out:
              kind: view
              base: t7
              type: f32
              offset: 0
              shape: [n]
              strides: [1]
            amount: {kind: passed, name: amount}
        otherwise:
        - kind: call
          callee: shift@sm_80.0
          place: repeat.tk:18
          args:
            x:
              kind: view
              base: t2
              type: f32
              offset: n3
              shape: [n]
              strides: [1]
            out:
              kind: view
              base: t7
              type: f32
              offset: 0
              shape: [n]
              strides: [1]
            amount: {kind: real, value: 0.5}
    results:
    - name: result
      kind: tensor
      type: f32
      extents: [n]
      written: true
callees:
  shift@sm_80.0:
    params:
    - name: x
      kind: tensor
      type: f32
      extents: [n]
      written: false
    - name: out
      kind: tensor
      type: f32
      extents: [n]
      written: true
    - {name: amount, kind: scalar, type: f32}
    dimensions: {n: i32}
    may_overlap: false
    entries:
    - symbol: shift_0
      target: sm_80
      constants: {}
      when: []
      grid: ['cdiv(n, 32)', 1, 1]
      block: [32, 1, 1]
      num_warps: 1
      cluster: 1
      num_stages: 1
      shared_bytes: 0
      registers: 12
      spill_bytes: 0
      args:
      - {type: ptr, value: x.ptr}
      - {type: ptr, value: out.ptr}
      - {type: f32, value: amount}
      - {type: i32, value: n}
end: true
