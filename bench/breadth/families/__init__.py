"""The families of cases. Each is a function that yields its forms, at the size of a `Draw`."""

from bench.breadth.families import elementwise, images, layers, moving, others, products, reductions

FAMILIES = {
    "elementwise": elementwise.from_schemas,
    "broadcast": elementwise.broadcasts,
    "cast": elementwise.casts,
    "chain": elementwise.chains,
    "movement": moving.movement,
    "shape": moving.shapes,
    "index": moving.indexing,
    "reduce": reductions.reductions,
    "search": reductions.searches,
    "scan": reductions.scans,
    "matmul": products.matmuls,
    "conv": products.convolutions,
    "pool": images.pools,
    "image": images.sampling,
    "norm": layers.norms,
    "softmax": layers.softmaxes,
    "attention": layers.attention,
    "recurrent": layers.recurrent,
    "quant": others.quantising,
    "random": others.random_numbers,
    "signal": others.signals,
    "control": others.control,
}
