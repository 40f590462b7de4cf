from accel.intake import Sandbox

description = "Load the zoo's files by the rules in intake/, as `ax intake` does."


def main(urd):
    sandbox = Sandbox("nightly", urd=urd)
    sandbox.register("zoo/animals-1.csv", "zoo/animals-3-aquatic.csv")
    for file in sandbox.run():
        print(file.file, file.stage, file.state)
    print(urd.table("nightly.zoo.animal").shape[1], "animals")
