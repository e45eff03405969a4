from .chains import MarkovChain as MarkovChain
from .fields import IsingField as IsingField
from .lesions import round_lesion as round_lesion
from .phantoms import Phantom as Phantom
from .phantoms import contrast_disc as contrast_disc
from .phantoms import torso as torso
