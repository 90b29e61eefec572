from . import dask as dask
from . import stnnfr as stnnfr
from .core.results import NO_ROW as NO_ROW
from .core.results import Hits as Hits
from .core.results import Neighbors as Neighbors
from .estimators import KNeighborsClassifier as KNeighborsClassifier
from .estimators import KNeighborsClassifierCV as KNeighborsClassifierCV
from .estimators import KNeighborsRegressor as KNeighborsRegressor
from .estimators import KNeighborsRegressorCV as KNeighborsRegressorCV
from .estimators import KNeighborsTransformer as KNeighborsTransformer
from .estimators import LocalOutlierFactor as LocalOutlierFactor
from .estimators import NearestNeighbors as NearestNeighbors
from .estimators import RadiusNeighborsClassifier as RadiusNeighborsClassifier
from .estimators import RadiusNeighborsRegressor as RadiusNeighborsRegressor
from .estimators import RadiusNeighborsTransformer as RadiusNeighborsTransformer
from .estimators import kneighbors_graph as kneighbors_graph
from .estimators import radius_neighbors_graph as radius_neighbors_graph
from .index import Index as Index
from .index import search as search

__version__: str
