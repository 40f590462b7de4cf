from accel.readers.files import InputFile

Source = InputFile  # OLD: use accel.readers.files.InputFile
open_content = InputFile.content  # OLD: use InputFile.content()
