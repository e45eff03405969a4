from .chains import MarkovChain as MarkovChain
from .fields import IsingField as IsingField
