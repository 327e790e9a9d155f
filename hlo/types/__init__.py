"""Frozen, hashable values, each of which prints as XLA prints it.

Numpy is imported only where an array is made, so that reading and printing start without it.
"""

from hlo.types.aliasing import Alias, AliasKind, BufferDonor
from hlo.types.arithmetic import (
    ceil_ratio,
    common_factors,
    is_strided,
    round_down,
    round_up,
    split_f64,
)
from hlo.types.attachments import (
    BackendConfig,
    FrontendAttributes,
    Origin,
    OriginalArray,
    Statistics,
)
from hlo.types.comparison import Comparison, ComparisonType, Direction, Order
from hlo.types.devices import DeviceArray, IotaList, Mesh, MeshAxis
from hlo.types.dimension_numbers import (
    ConvolutionDimensionNumbers,
    DotDimensionNumbers,
    GatherDimensionNumbers,
    ScatterDimensionNumbers,
)
from hlo.types.layout import Layout, SplitConfig, Tile
from hlo.types.literal import Literal
from hlo.types.metadata import FileLocation, Metadata, SourceLocation, StackFrame, StackFrameIndex
from hlo.types.options import (
    AccuracyMode,
    CollectiveMode,
    ConvolutionKind,
    CustomCallApiVersion,
    CustomCallSchedule,
    DomainBoundary,
    DotAlgorithm,
    FftType,
    FusionKind,
    PaddingType,
    Precision,
    RandomAlgorithm,
    RandomDistribution,
    Sparsity,
    SparsityConfig,
    Tolerance,
    TransposeKind,
)
from hlo.types.padding import PaddingConfig, PaddingDimension
from hlo.types.permutations import (
    compose_permutations,
    inverse_permutation,
    is_identity_permutation,
    is_permutation,
    permute,
    permute_inverse,
)
from hlo.types.primitive import PrimitiveType
from hlo.types.replica_groups import (
    IotaReplicaGroups,
    ListedReplicaGroups,
    MeshReplicaGroups,
    ReplicaGroups,
)
from hlo.types.shape import ProgramShape, Shape
from hlo.types.sharding import (
    DimensionSharding,
    MaximalSharding,
    MeshSharding,
    ShardGroup,
    Sharding,
    ShardingKind,
    TiledSharding,
    TupleSharding,
    UniformSharding,
)
from hlo.types.window import SliceRange, Window, WindowDimension

__all__ = [
    "AccuracyMode",
    "Alias",
    "AliasKind",
    "BackendConfig",
    "BufferDonor",
    "CollectiveMode",
    "Comparison",
    "ComparisonType",
    "ConvolutionDimensionNumbers",
    "ConvolutionKind",
    "CustomCallApiVersion",
    "CustomCallSchedule",
    "DeviceArray",
    "DimensionSharding",
    "Direction",
    "DomainBoundary",
    "DotAlgorithm",
    "DotDimensionNumbers",
    "FftType",
    "FileLocation",
    "FrontendAttributes",
    "FusionKind",
    "GatherDimensionNumbers",
    "IotaList",
    "IotaReplicaGroups",
    "Layout",
    "ListedReplicaGroups",
    "Literal",
    "MaximalSharding",
    "Mesh",
    "MeshAxis",
    "MeshReplicaGroups",
    "MeshSharding",
    "Metadata",
    "Order",
    "Origin",
    "OriginalArray",
    "PaddingConfig",
    "PaddingDimension",
    "PaddingType",
    "Precision",
    "PrimitiveType",
    "ProgramShape",
    "RandomAlgorithm",
    "RandomDistribution",
    "ReplicaGroups",
    "ScatterDimensionNumbers",
    "Shape",
    "ShardGroup",
    "Sharding",
    "ShardingKind",
    "SliceRange",
    "SourceLocation",
    "Sparsity",
    "SparsityConfig",
    "SplitConfig",
    "StackFrame",
    "StackFrameIndex",
    "Statistics",
    "Tile",
    "TiledSharding",
    "Tolerance",
    "TransposeKind",
    "TupleSharding",
    "UniformSharding",
    "Window",
    "WindowDimension",
    "ceil_ratio",
    "common_factors",
    "compose_permutations",
    "inverse_permutation",
    "is_identity_permutation",
    "is_permutation",
    "is_strided",
    "permute",
    "permute_inverse",
    "round_down",
    "round_up",
    "split_f64",
]
