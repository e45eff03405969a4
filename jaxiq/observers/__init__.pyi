from .channels import Channels as Channels
from .channels import DifferenceOfGaussiansChannels as DifferenceOfGaussiansChannels
from .channels import GaborChannels as GaborChannels
from .channels import LaguerreGaussChannels as LaguerreGaussChannels
from .channels import SquareChannels as SquareChannels
