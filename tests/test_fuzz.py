from tests.fuzz import check_configuration


def test_a_few_random_configurations_match_the_reference():
    for number in range(40):
        check_configuration(0, number)
