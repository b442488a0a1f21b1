import unittest

from leads import Lead, lead, legend


class LeadTest(unittest.TestCase):
    def test_each_round_has_its_own_best_rival(self):
        self.assertEqual(lead([8, 8, 8], [[4, 1, 1], [1, 2, 8]], is_cost=False), Lead(2, 1, 4))

    def test_less_of_a_cost_is_better(self):
        self.assertEqual(lead([1, 2, 4], [[4, 9, 9], [9, 4, 2]], is_cost=True), Lead(2, 0.5, 4))

    def test_drift_of_the_machine_cancels(self):
        self.assertEqual(lead([2, 20, 200], [[1, 10, 100]], is_cost=False), Lead(2, 2, 2))

    def test_interval_has_the_ranks_of_the_sign_test(self):
        for rounds, low, high in (1, 1, 1), (5, 1, 5), (6, 1, 6), (8, 1, 8), (9, 2, 8), (20, 6, 15), (100, 40, 61):
            with self.subTest(rounds=rounds):
                self.assertEqual(lead(range(rounds, 0, -1), [[1] * rounds], is_cost=False), Lead((rounds + 1) / 2, low, high))

    def test_legend_states_the_level(self):
        self.assertIn("range, which holds the true median with 93% confidence", legend(5))
        self.assertIn("a 96% confidence interval", legend(6))
        self.assertIn("a 95% confidence interval", legend(20))
